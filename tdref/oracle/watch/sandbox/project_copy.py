"""A temporary copy of the user's project, in which a script may write freely.

The copy has the same layout as the real disk, below a temporary root: /home/me/project becomes
ROOT/home/me/project. So relative paths work as usual, even those that begin with `..`.

Copying must be quick however large the project is. The project's folders are visited level by
level, and small files are copied until a budget is spent. Everything else gets a *placeholder*: a
symbolic link to the real file or folder. The script can read through such a link, and the
operating system refuses a write through it. If the script crashes on such a write, the caller makes
a new copy in which that path is `required`, which means that it is really copied.

Where the operating system does not refuse writes, a link would be dangerous. A placeholder is then
left out of the copy altogether.
"""

import os
import shutil
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# These limits keep the time for a copy near a tenth of a second.
_LARGEST_FILE_BYTES = 4 * 2**20
_MOST_BYTES = 64 * 2**20
_MOST_ENTRIES = 1500
# A script that overwrites one large checkpoint often overwrites those beside it too.
_MOST_BYTES_BESIDE_REQUIRED_FILE = 512 * 2**20
_NEVER_COPIED = {".git", ".hg", "__pycache__", "node_modules"}
_SIGNS_OF_A_PYTHON_INSTALLATION = ("pyvenv.cfg", "conda-meta")


class ProjectCopy:
    """Builds the copy below `root`, and translates paths between it and the real disk.

    Args:
        root: A new folder, inside a temporary folder that belongs to tdref.
        project_folders: The real folders to copy, as resolved paths.
        required: Real files and folders to copy whatever their size is.
        use_links: Whether placeholders are links. If not, they are left out.
    """

    def __init__(
        self, root: Path, project_folders: Sequence[Path], required: Sequence[Path], use_links: bool
    ) -> None:
        self._root = root
        self._project_folders = project_folders
        self._required = required
        self._use_links = use_links
        self._placeholders: set[Path] = set()
        self._copied_folders: set[Path] = set()
        self._bytes_left = _MOST_BYTES
        self._entries_left = _MOST_ENTRIES

        for folder in project_folders:
            self._create_folder_and_parents(folder)
        for path in required:
            self._copy_required(path)
        self._copy_small_files()

    def path_in_copy(self, real_path: Path) -> Path:
        """Where an absolute path of the real disk lies in the copy."""
        drive = real_path.drive.strip("\\").replace(":", "")  # Empty, except on Windows.
        return self._root.joinpath(drive, *real_path.parts[1:])

    def translate(self, text: str) -> str:
        """If `text` is an absolute path into the project, the same place in the copy."""
        if not os.path.isabs(text) or "\0" in text:
            return text
        path = Path(os.path.normpath(text))
        if not self._is_in_project(path):
            return text
        final_separator = os.sep if text.endswith(os.sep) else ""
        return f"{self.path_in_copy(path)}{final_separator}"

    def with_real_paths(self, text: str) -> str:
        """`text`, with each path into the copy replaced by the path that the user knows."""
        for folder in self._project_folders:
            text = text.replace(str(self.path_in_copy(folder)), str(folder))
        return text.replace(str(self._root), "")

    def real_path(self, path: Path) -> Path | None:
        """The real path for a path into the copy or into the project. None for any other path."""
        for folder in self._project_folders:
            anchor_in_copy = self.path_in_copy(Path(folder.anchor))
            if path.is_relative_to(anchor_in_copy):
                return Path(folder.anchor) / path.relative_to(anchor_in_copy)
        return path if self._is_in_project(path) else None

    def can_copy_more_of(self, real_path: Path) -> bool:
        """Whether this path, or a folder above it, has a placeholder that a copy could replace."""
        has_placeholder = not self._placeholders.isdisjoint([real_path, *real_path.parents])
        return has_placeholder and real_path not in self._required

    def mirror_home_folder(self, home: Path) -> Path:
        """A stand-in for the home folder: it shows the same files, and accepts new ones."""
        self._create_folder_and_parents(home)
        return self.path_in_copy(home)

    def _is_in_project(self, path: Path) -> bool:
        # Every path is below the disk's root, so that root does not count as a project.
        folders = (folder for folder in self._project_folders if folder != folder.parent)
        return any(path.is_relative_to(folder) for folder in folders)

    def _create_folder_and_parents(self, folder: Path) -> None:
        for each in [*reversed(folder.parents), folder]:
            self._create_folder(each)

    def _create_folder(self, folder: Path) -> None:
        """Make a real folder in the copy, with a placeholder for each of its entries."""
        if folder in self._copied_folders:
            return
        self._remove_placeholder(folder)
        self.path_in_copy(folder).mkdir(parents=True, exist_ok=True)
        self._copied_folders.add(folder)
        for entry in self._entries(folder):
            self._placeholders.add(entry)
            if self._use_links:
                self.path_in_copy(entry).symlink_to(entry)

    def _entries(self, folder: Path) -> list[Path]:
        try:
            entries = sorted(folder.iterdir())
        except OSError:
            return []
        # The temporary folder may lie inside the project. It must not be copied into itself.
        return [entry for entry in entries if entry != self._root.parent]

    def _remove_placeholder(self, path: Path) -> None:
        if path in self._placeholders:
            self._placeholders.remove(path)
            self.path_in_copy(path).unlink(missing_ok=True)

    def _copy_file(self, path: Path) -> None:
        if path in self._placeholders and os.access(path, os.R_OK):
            self._remove_placeholder(path)
            with suppress(FileNotFoundError):  # A running job may have deleted it meanwhile.
                shutil.copy2(path, self.path_in_copy(path))

    def _copy_required(self, path: Path) -> None:
        nearest_folder = next(each for each in [path, *path.parents] if os.path.isdir(each))
        self._create_folder_and_parents(nearest_folder)
        if not os.path.isfile(path):
            return
        self._copy_file(path)
        bytes_left = _MOST_BYTES_BESIDE_REQUIRED_FILE
        for neighbour in self._entries(nearest_folder)[:_MOST_ENTRIES]:
            is_same_kind = neighbour.suffix == path.suffix and os.path.isfile(neighbour)
            if is_same_kind and neighbour.stat().st_size <= bytes_left:
                bytes_left -= neighbour.stat().st_size
                self._copy_file(neighbour)

    def _copy_small_files(self) -> None:
        """Visit the project breadth first, so that the budget goes to the files near its top."""
        queue = deque(self._project_folders)
        while queue:
            for entry in self._entries(queue.popleft()):
                with suppress(OSError):  # What cannot be examined keeps its placeholder.
                    if entry.is_symlink():
                        self._redirect_link(entry)
                    elif entry.is_file():
                        self._copy_file_within_budget(entry)
                    elif entry.is_dir() and self._copy_folder_within_budget(entry):
                        queue.append(entry)

    def _redirect_link(self, link: Path) -> None:
        """The user's own link to another place in the project must lead into the copy."""
        target = Path(os.path.realpath(link))
        if self._use_links and link in self._placeholders and self._is_in_project(target):
            self._remove_placeholder(link)
            self.path_in_copy(link).symlink_to(self.path_in_copy(target))

    def _copy_file_within_budget(self, path: Path) -> None:
        size = path.stat().st_size
        if size <= min(_LARGEST_FILE_BYTES, self._bytes_left):
            self._copy_file(path)
            self._bytes_left -= size

    def _copy_folder_within_budget(self, folder: Path) -> bool:
        if folder in self._copied_folders:
            return True
        is_installation = any((folder / name).exists() for name in _SIGNS_OF_A_PYTHON_INSTALLATION)
        if folder.name in _NEVER_COPIED or is_installation or os.path.ismount(folder):
            return False
        count = _count_entries(folder, up_to=self._entries_left + 1)
        if count > self._entries_left:
            return False
        self._entries_left -= count
        self._create_folder(folder)
        return True


def _count_entries(folder: Path, up_to: int) -> int:
    """Count without reading the whole of a folder that holds a million files."""
    with os.scandir(folder) as entries:
        return sum(1 for _ in zip(range(up_to), entries, strict=False))
