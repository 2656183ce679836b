"""The `dglke-sub` command. Nothing heavy is imported until a command runs."""

import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext

import dglke_sub as ks

from ..errors import InputError, SignalInterrupt
from ..runtime.streams import STDERR, discard_output
from .arguments import build_parser
from .flags import replace_parameters
from .hints import format_command

_DISTRIBUTED_COMMANDS = ("train", "evaluate")


class _FlagFormatter(logging.Formatter):
    def __init__(self, flags: set[str]) -> None:
        super().__init__()
        self.flags = flags

    def format(self, record: logging.LogRecord) -> str:
        return replace_parameters(super().format(record), self.flags)


def _raise_signal_interrupt(number: int, _frame: object) -> None:
    raise SignalInterrupt(number)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    args = build_parser().parse_args(words)
    logger, handler = logging.getLogger("dglke_sub"), logging.StreamHandler(STDERR)
    handler.setFormatter(_FlagFormatter(args.flags))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", str(int(not STDERR.isatty())))
    under_torchrun = {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
    previous_handler = signal.signal(signal.SIGTERM, _raise_signal_interrupt)
    try:
        from ..runtime.devices import translate_cuda_oom

        # Under torchrun, only rank 0 prints, and only rank 0 runs the other commands.
        is_main_process = not under_torchrun or os.environ["RANK"] == "0"
        is_distributed = under_torchrun and args.command in _DISTRIBUTED_COMMANDS
        if not is_main_process:
            logger.setLevel(logging.ERROR)
        if is_main_process or is_distributed:
            for path in args.plugin:
                ks.load_plugin(path)
            with translate_cuda_oom(), ks.distributed() if is_distributed else nullcontext():
                result, text = args.handler(args)
        if is_main_process:
            print(json.dumps(result) if args.json else text, flush=True)
    except BrokenPipeError:
        discard_output(sys.stdout)
        return 1
    except (InputError, OSError, MemoryError, UnicodeEncodeError) as error:
        message = replace_parameters(str(error), args.flags) or "out of memory"
        print(f"error: {message}", file=STDERR)
        return 1
    except KeyboardInterrupt as interrupt:
        print(f"\n{str(interrupt) or 'stopped'}", file=STDERR)
        if under_torchrun and args.command == "train":
            print("To go on, repeat the command with --resume.", file=STDERR)
        elif args.command in ("train", "tune") and not under_torchrun:
            resume_flag = [] if getattr(args, "resume", True) else ["--resume"]
            print(f"To go on, run: {format_command(*words, *resume_flag)}", file=STDERR)
        return 128 + getattr(interrupt, "signal", signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        logger.removeHandler(handler)
    return 0
