"""Questions to the hub, and its failures in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from httpx2 import HTTPError, Response
from huggingface_hub import (
    HfApi,
    constants,
    get_hf_file_metadata,
    get_session,
    hf_hub_url,
    hf_raise_for_status,
)
from huggingface_hub import errors as hub_errors
from huggingface_hub.hf_api import RepoSibling
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from edgeserve.errors import ModelError
from edgeserve.gguf_header import read_header

_PATIENCE = 30  # seconds without an answer
_LONGEST_HEADER = 2**26
_WEIGHTS = (".gguf", ".safetensors")


class UnavailableError(ModelError):
    """The hub refused, or could not be asked."""


@dataclass(frozen=True)
class RemoteFile:
    repository: str
    commit: str
    name: str
    size: int
    sha256: str | None  # which the hub states for large files

    @property
    def url(self) -> str:
        return hf_hub_url(self.repository, self.name, revision=self.commit)

    @contextmanager
    def get(self, start: int, end: int) -> Iterator[Response]:
        headers = build_hf_headers() | {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        with get_session().stream("GET", self.url, headers=headers, timeout=_PATIENCE) as response:
            hf_raise_for_status(response)
            yield response

    def metadata(self) -> dict[str, Any]:
        with explained(self.repository), self.get(0, min(self.size, _LONGEST_HEADER) or 1) as response:
            return read_header(response.iter_bytes(), f"{self.repository}/{self.name}").metadata


def list_files(repository: str) -> dict[str, RemoteFile]:
    with explained(repository):
        info = HfApi().model_info(repository, files_metadata=True, timeout=_PATIENCE)
        files = (_described(repository, info.sha or "main", file) for file in info.siblings or ())
        return {file.name: file for file in files}


def _described(repository: str, commit: str, listed: RepoSibling) -> RemoteFile:
    sha256 = listed.lfs.sha256 if listed.lfs else None
    file = RemoteFile(repository, commit, listed.rfilename, listed.size or 0, sha256)
    if listed.size is None and file.name.lower().endswith(_WEIGHTS):  # some mirrors list only names
        head = get_hf_file_metadata(file.url, timeout=_PATIENCE)
        return replace(file, size=head.size or 0, sha256=head.etag if len(head.etag or "") == 64 else None)
    return file


@contextmanager
def explained(repository: str) -> Iterator[None]:
    page = f"{constants.ENDPOINT}/{repository}"
    try:
        yield
    except hub_errors.GatedRepoError as error:
        raise UnavailableError(
            f"{repository} is gated. Accept its terms at {page}, then run `hf auth login` or set HF_TOKEN."
        ) from error
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError) as error:
        raise UnavailableError(
            f"The hub has no repository {repository}. Check the name. "
            "If it is private, run `hf auth login` or set HF_TOKEN."
        ) from error
    except hub_errors.HfHubHTTPError as error:
        status = f"{error.response.status_code} {error.response.reason_phrase}".strip()
        raise UnavailableError(
            f"The hub answered {status} for {repository}. Try again later, or check {page} and HF_TOKEN."
        ) from error
    except hub_errors.OfflineModeIsEnabled as error:
        raise UnavailableError(
            f"{repository} is not downloaded, and HF_HUB_OFFLINE is set. Unset it and run this again."
        ) from error
    except (HTTPError, hub_errors.LocalEntryNotFoundError) as error:
        raise UnavailableError(
            f"Could not reach {constants.ENDPOINT} for {repository}: {_first_line(error)}. "
            "Check the network and run this again. `edgeserve models` shows what is installed."
        ) from error
    except ValueError as error:  # a captive portal's page, say
        raise UnavailableError(
            f"{constants.ENDPOINT} did not answer as the hub does: {_first_line(error)}. "
            "Check the network, any proxy and HF_ENDPOINT."
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
