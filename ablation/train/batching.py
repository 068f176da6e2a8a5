"""How a split is divided into batches."""

_MAX_SKIPPED_FRACTION = 0.02


def count_steps(image_count: int, batch_size: int) -> int:
    """Return the steps of an epoch. All have the same batch size, which a CUDA graph requires.

    The images left over are skipped if they are few. Otherwise they get a step, which the first images of
    the epoch fill up.
    """
    step_count, remainder = divmod(image_count, min(batch_size, image_count))
    return step_count + (remainder > _MAX_SKIPPED_FRACTION * image_count)


def fills_last_batch(image_count: int, batch_size: int) -> bool:
    return batch_size < image_count < count_steps(image_count, batch_size) * batch_size


def list_evaluation_sizes(image_count: int, batch_size: int) -> set[int]:
    """Return the sizes of the batches in which a validation or test split is scored."""
    return {min(batch_size, image_count), image_count % batch_size} - {0}
