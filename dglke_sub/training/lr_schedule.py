"""The learning rate of each step."""

from ..settings import Settings


def compute_learning_rate(settings: Settings, step: int) -> tuple[float, int]:
    """Return the learning rate of the 0-based `step`, and the step count since Adam's restart."""
    half = settings.steps // 2
    if settings.schedule == "linear":
        return settings.lr * min(1.0, (settings.steps - step) / (settings.steps - half)), step
    return (settings.lr, step) if step < half or not half else (settings.lr / 10, step - half)
