"""Scores image files, and prints a line of JSON for each. Its `reward` is the number for a trainer to optimise."""

import argparse
import json
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType


def import_folder(folder: Path, name: str) -> ModuleType:
    """Imports an exported reward from anywhere, whatever its folder is called."""
    spec = spec_from_file_location(name, folder / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = package = module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+")
    parser.add_argument("--prompt", help="for every image")
    parser.add_argument("--plain", action="store_true", help="give the plain score as the reward, not the cautious one")
    parser.add_argument("--runtime", choices=["torch", "onnx"])
    parser.add_argument("--device", default="cpu")
    args, package = parser.parse_args(), import_folder(Path(__file__).parent, "exported_reward")
    try:
        assessed = package.load(args.runtime, args.device).assess(args.images, args.prompt)
    except (package.ConfigError, package.InputError) as error:
        sys.exit(f"Error: {error}")
    default = next(iter(assessed.values()))
    rewards = default.score if args.plain or default.cautious is None else default.cautious
    for place, name in enumerate(args.images):
        aspects = {
            aspect: {field: None if own is None else float(own[place]) for field, own in found._asdict().items()}
            for aspect, found in assessed.items()
        }
        print(json.dumps({"name": name, "reward": float(rewards[place]), "aspects": aspects}))


if __name__ == "__main__":
    main()
