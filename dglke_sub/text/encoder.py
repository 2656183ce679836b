"""From passages to vectors, with a Hugging Face encoder."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor, nn

from ..errors import InputError
from ..runtime.cache import get_cache_directory
from ..runtime.devices import choose_device, has_bfloat16
from ..runtime.progress import show_progress_bar
from ..storage.tensor_files import load_tensors, write_tensors
from .passages import Passage

_MAX_TOKENS = 256
_TOKENS_PER_BATCH = 2048
"""Small enough for a layer's activations to stay in the cache."""


def resolve_encoder_name(name: str | Path) -> str:
    """Return a directory as an absolute path, and a model's name unchanged."""
    return str(path.resolve()) if (path := Path(name).expanduser()).is_dir() else str(name)


class TextEncoder(nn.Module):
    """A span's vector is the mean of its tokens' last states, scaled to length 1."""

    def __init__(self, name: str | Path, device: str = "auto") -> None:
        super().__init__()
        self.device, self.name = choose_device(device), resolve_encoder_name(name)
        name = self.name
        try:
            import transformers
        except ImportError as error:
            raise InputError("text needs the text extra: pip install '.[text]'") from error
        try:
            options: dict[str, Any] = {"trust_remote_code": False}
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
            self.model = transformers.AutoModel.from_pretrained(
                name, dtype=torch.float32, **options
            )
        except Exception as error:  # transformers documents no type; each damaged file has its own.
            cause = str(error).strip().partition("\n")[0][:300]
            advice = "`encoder` is a Hugging Face model's name or directory"
            raise InputError(f"cannot load the encoder {name!r} ({cause}); {advice}") from error
        if self.model.config.is_encoder_decoder:
            self.model = self.model.get_encoder()
        if not self.tokenizer.is_fast:
            raise InputError(f"the encoder {name!r} has no tokenizer that returns offsets")
        self.to(self.device).eval()

    def compute_hash(self) -> str:
        """Equal for encoders that give the same vectors, whatever their names."""
        digest = hashlib.sha256(repr(sorted(self.tokenizer.get_vocab().items())).encode())
        for name, parameter in self.model.named_parameters():
            if "pooler" not in name:  # It is unused, and random if the checkpoint lacks it.
                digest.update(parameter.detach().cpu().contiguous().numpy().data)
        return digest.hexdigest()[:16]

    def save(self, directory: Path) -> None:
        self.tokenizer.save_pretrained(directory)
        self.model.save_pretrained(directory)

    def forward(self, passages: Sequence[Passage], progress: bool = False) -> Tensor:
        """One row for each span of each passage, on the host."""
        position_count = getattr(self.model.config, "max_position_embeddings", _MAX_TOKENS)
        max_length = min(_MAX_TOKENS, self.tokenizer.model_max_length, position_count)
        options = {"truncation": True, "max_length": max_length, "return_offsets_mapping": True}
        order, parts = np.argsort([-len(p.text) for p in passages], kind="stable"), []
        with show_progress_bar("encoding", 0, len(order), progress) as report:
            for start in range(0, len(order), 4096):
                chunk = order[start : start + 4096]
                tokens = self.tokenizer([passages[i].text for i in chunk], **options)
                # A batch holds passages of one length, so it needs no padding.
                lengths = np.array([len(ids) for ids in tokens["input_ids"]])
                for length in np.unique(lengths).tolist():
                    group = np.flatnonzero(lengths == length)
                    batch_size = _TOKENS_PER_BATCH // max(1, length)
                    for rows in np.split(group, range(batch_size, len(group), batch_size)):
                        ids, offsets = (
                            torch.from_numpy(np.array([tokens[key][i] for i in rows]))
                            for key in ("input_ids", "offset_mapping")
                        )
                        spans = torch.tensor([passages[i].spans for i in chunk[rows]])
                        parts.append((chunk[rows], self._pool_spans(ids, offsets, spans)))
                report(start + len(chunk), "texts")
        indices, vectors = zip(*parts, strict=True)
        return torch.cat(vectors)[np.argsort(np.concatenate(indices))].flatten(0, 1)

    def _pool_spans(self, ids: Tensor, offsets: Tensor, spans: Tensor) -> Tensor:
        ids = ids.to(self.device)
        with torch.autocast(self.device.type, torch.bfloat16, has_bfloat16(self.device)):
            states = self.model(input_ids=ids, attention_mask=torch.ones_like(ids))[0]
        # Special tokens have offset 0, so they count for a whole text and for no marked span.
        starts, stops = offsets[:, None].unbind(-1)
        in_span = (starts >= spans[..., :1]) & (stops <= spans[..., 1:])
        in_span |= ~in_span.any(-1, keepdim=True)
        sums = in_span.to(self.device).float() @ states.float()
        return nn.functional.normalize(sums, dim=-1).cpu()

    @torch.no_grad()
    def encode_with_cache(self, passages: Sequence[Passage], progress: bool) -> Tensor:
        """`forward`, cached in the user's cache directory."""
        key = repr((self.compute_hash(), has_bfloat16(self.device), passages)).encode()
        name = f"{hashlib.sha256(key).hexdigest()}.safetensors"
        try:
            path = get_cache_directory() / "vectors" / name
        except InputError:
            return self(passages, progress)
        with suppress(InputError, OSError):
            return load_tensors(path)[0]["vectors"]
        vectors: Tensor = self(passages, progress)
        with suppress(OSError):  # A cache that cannot be written only costs time.
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                write_tensors(path, {"vectors": vectors})
        return vectors
