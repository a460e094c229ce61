"""How an encoder takes its images, in the form that cache keys and checkpoints store."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from curation_pipeline.encoders.geometry import Framing


class _StoredFields(BaseModel):
    """The fields of `Preprocessing`. They are not in `Framing`, which exported rewards run without pydantic."""

    model_config = ConfigDict(frozen=True)

    resize: tuple[int, int]
    crop: tuple[int, int]
    fit: Literal["shortest", "longest", "squash"]
    interpolation: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    fill: tuple[int, int, int] = (0, 0, 0)
    round_crop_down: bool = False
    detail: int = 0


class Preprocessing(_StoredFields, Framing):
    """An encoder's resize, centre crop and normalisation. The methods that resize and crop come from `Framing`.

    Attributes:
        resize: The (height, width) to resize to.
        crop: The (height, width) that is then cut from the middle: the model's input size.
        fit: Which side of the image is made to meet `resize`: "shortest" or "longest". "squash" stretches both.
        interpolation: The name of Pillow's filter, such as "bicubic".
        mean, std: For each colour channel, what normalises values in 0..1.
        fill: The colour that pads an image which is smaller than the crop.
        round_crop_down: Whether half of an odd margin is floored, as transformers does. torchvision rounds it.
        detail: The number of further crops that are taken at the image's own resolution.
    """

    def with_detail(self, crops: int) -> Self:
        """Returns a copy that takes this many crops of detail."""
        return self.model_copy(update={"detail": crops})
