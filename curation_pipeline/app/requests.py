"""The JSON that the page may send to each route. Anything else is refused, with the reason."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from curation_pipeline.feedback.texts import as_text

ImageId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Way = Literal["stars", "likes", "pairs", "choices", "classes"]  # the ways of labelling
# A short text that the user typed, such as a class. It is normalised as the pipeline will when it reads it back.
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80), AfterValidator(as_text)]


class AspectRequest(BaseModel):
    """What every request says: its `aspect`, which is what is being judged of the images, such as quality."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    aspect: Name = "reward"


class Filter(BaseModel):
    """A test that a file's value in one column must pass. In a column of lists, any one item may pass it."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    column: str
    test: Literal["is", "is not", "contains", "at least", "at most", "is empty", "is not empty"]
    value: str = ""


class GridQuery(AspectRequest):
    """Which files the grid shows, and in what order.

    Attributes:
        sort: The column to order by. Without one, the paths are in rising order.
        descending: Whether the highest value of `sort` comes first.
        filters: A file must pass them all.
        name: Text that its path must contain.
        words: Search the pictures for this text. The most alike then come first, whatever `sort` says.
        like: Search for pictures like this image, in the same way.
        top: How many of the most alike such a search keeps.
    """

    sort: str | None = None
    descending: bool = True
    filters: tuple[Filter, ...] = ()
    name: str = ""
    words: str = ""
    like: ImageId | None = None
    top: int = Field(100, ge=1)


class GridPageRequest(GridQuery):
    """Asks for `limit` files of the grid, after the first `offset`."""

    offset: int = Field(0, ge=0)
    limit: int = Field(120, ge=1, le=100_000)


class CutRequest(GridQuery):
    """Asks how the score `cut` divides the grid's files. Without one, the server chooses it."""

    cut: float | None = None


class ExportRequest(CutRequest):
    """Asks to export the grid's files on one side of the cut, or without a cut all of them.

    Attributes:
        side: "above" includes the files that are exactly at the cut.
        count: How many files the page has promised the user. If that is no longer right, nothing is exported.
        to: The export's name, within the project's folder of exports.
        format: As for `curation export`.
        keep_metadata: Whether GPS positions and serial numbers stay in the image files.
    """

    side: Literal["above", "below"] = "above"
    count: int
    to: Name
    format: Literal["folder", "csv", "parquet", "webdataset"] = "folder"
    keep_metadata: bool = False


class ColumnRequest(AspectRequest):
    """Asks about one of the grid's columns."""

    column: str


class ImageRequest(AspectRequest):
    """Asks about one image."""

    image: ImageId


class QuestionRequest(AspectRequest):
    """Asks which images to show a rater next.

    Attributes:
        way: How the rater will answer.
        rater: Who will answer. Nobody is asked twice about one image on its own, in the same way.
        goal: "learn" asks what teaches the model most, and "best" looks for the best images.
        size: How many images a choice is among.
        skipped: Images to leave out: those that the rater skipped, and those that are on the screen.
    """

    way: Way
    rater: Name | None = None
    goal: Literal["learn", "best"] = "learn"
    size: int = Field(4, ge=3, le=9)
    skipped: list[ImageId] = []


class CurveRequest(AspectRequest):
    """Asks for the learning curve of what a way of labelling teaches: the classes, or else the score."""

    way: Way = "stars"


class AnswerReference(AspectRequest):
    """Names one answer. The page makes up the `id`, so that sending an answer again is safe."""

    way: Way
    id: Name


class NewAnswer(AnswerReference):
    """An answer to save: the stars, 1 for a like, "a", "b" or "tie", the index of the chosen image, or the class."""

    rater: Name
    images: list[ImageId] = Field(min_length=1, max_length=9)
    answer: int | Name


class NewSettings(AspectRequest):
    """Changes the words for what the user likes and dislikes, or the classes. None leaves a setting as it is."""

    like: str | None = Field(None, max_length=300)
    dislike: str | None = Field(None, max_length=300)
    classes: list[Name] | None = None


class NewDecision(AspectRequest):
    """A reviewer's decision about a label that a run has flagged as a likely mistake.

    Attributes:
        sample_id: The label's id in the table `judgements`.
        action: "undo" takes back the last decision about it.
        was: The label that the reviewer saw.
        label: For "fix", the right label.
    """

    sample_id: str
    action: Literal["keep", "fix", "drop", "undo"]
    was: str | None = None
    label: str | None = None
