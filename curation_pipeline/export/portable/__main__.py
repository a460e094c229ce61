"""Scores image files, and prints a line of JSON for each. Its `reward` is the number for a trainer to optimise."""

import argparse
import json
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any


def import_folder(folder: Path, name: str) -> ModuleType:
    """Imports the exported reward in a folder as the package `name`, wherever the folder is and whatever its name."""
    spec = spec_from_file_location(name, folder / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    package = module_from_spec(spec)
    sys.modules[name] = package
    spec.loader.exec_module(package)
    return package


def main() -> None:
    """Scores the images that the command line names with the reward in this file's folder, and prints the results."""
    arguments = _parse_arguments()
    package = import_folder(Path(__file__).parent, "exported_reward")
    try:
        by_aspect = package.load(arguments.runtime, arguments.device).assess(arguments.images, arguments.prompt)
    except (package.ConfigError, package.InputError) as error:
        sys.exit(f"Error: {error}")
    of_default_aspect = next(iter(by_aspect.values()))
    is_plain = arguments.plain or of_default_aspect.cautious is None
    rewards = of_default_aspect.score if is_plain else of_default_aspect.cautious
    for position, name in enumerate(arguments.images):
        aspects = {aspect: _figures_of_image(assessment, position) for aspect, assessment in by_aspect.items()}
        print(json.dumps({"name": name, "reward": float(rewards[position]), "aspects": aspects}))


def _parse_arguments() -> argparse.Namespace:
    """Returns the command line's images and options."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+")
    parser.add_argument("--prompt", help="for every image")
    parser.add_argument("--plain", action="store_true", help="give the plain score as the reward, not the cautious one")
    parser.add_argument("--runtime", choices=["torch", "onnx"])
    parser.add_argument("--device", default="cpu")
    return parser.parse_args()


def _figures_of_image(assessment: Any, position: int) -> dict[str, float | None]:
    """Returns one image's `score`, `cautious` and `novelty`, from the arrays for all images."""
    return {name: None if values is None else float(values[position]) for name, values in assessment._asdict().items()}


if __name__ == "__main__":
    main()
