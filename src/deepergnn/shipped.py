"""The recipes and studies that come with the package. Each file's first line describes it."""

import os
from dataclasses import dataclass
from pathlib import Path

from deepergnn.errors import InputError, suggestion


@dataclass(frozen=True)
class Shelf:
    kind: str
    folder: Path

    def files(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted(self.folder.glob("*.toml"))}

    def descriptions(self) -> dict[str, str]:
        texts = {name: path.read_text("utf-8") for name, path in self.files().items()}
        return {name: text.partition("\n")[0].lstrip("# ") for name, text in texts.items()}

    def locate(self, name: str | Path) -> Path:
        """A file of that name comes before a shipped one."""
        path = Path(name).expanduser()
        if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
            return path
        if str(name) in self.files():
            return self.files()[str(name)]
        hint = suggestion(str(name), self.files()) or " `deepergnn recipes` lists those."
        raise InputError(f"{name} does not exist as a file, or as a shipped {self.kind}.{hint}")


RECIPES = Shelf("recipe", Path(__file__).parent / "recipes")
STUDIES = Shelf("study", RECIPES.folder / "studies")
