"""Model files, from a folder or from the Hugging Face hub."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slatworks.errors import SlatworksError


class MissingFile(SlatworksError):
    """The folder or repository is there, but does not hold the file."""


def is_hub_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


@contextmanager
def _quiet_hub() -> Iterator[None]:
    """The hub's client logs each retry, which would bury the one message that matters."""
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def fetch(repo_or_folder: str, filename: str) -> Path:
    """The local path of a file of a folder or hub repository. A cached file is used without asking the hub."""
    folder = Path(repo_or_folder).expanduser()
    if folder.is_dir():
        if not (folder / filename).is_file():
            raise MissingFile(f"{folder} has no {filename}. Give the folder of a complete model.")
        return folder / filename
    if not is_hub_name(repo_or_folder):
        raise SlatworksError(f"'{repo_or_folder}' is neither a folder nor a hub name (owner/name). Check its spelling.")

    import huggingface_hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    missing = MissingFile(f"{repo_or_folder} has no {filename}. Check that it is the model you meant.")
    with _quiet_hub():
        try:
            cached = huggingface_hub.try_to_load_from_cache(repo_or_folder, filename)
            if cached is None:
                return Path(huggingface_hub.hf_hub_download(repo_or_folder, filename))
        except RemoteEntryNotFoundError:
            raise missing from None
        except Exception as error:  # the client passes on those of its HTTP and transfer libraries
            raise SlatworksError(
                f"Could not download {filename} from {repo_or_folder}: {_cause(error)}.\n"
                "Check the name, the connection and your access (HF_TOKEN), or give a folder that holds a copy."
            ) from error
    if not isinstance(cached, str):  # the cache remembers absences too
        raise missing
    return Path(cached)


def _cause(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status:
        return f"the hub answered HTTP {status}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return "the hub cannot be reached or did not send it"
