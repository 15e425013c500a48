import pytest

from dslc.model.units import format_exact, format_size, format_time, three_digits
from dslc.model.weights import as_written, normalised


@pytest.mark.parametrize(
    ("value", "dimension", "text"),
    [
        (0, "size", "0B"),
        (1536, "size", "1.5KiB"),
        (1037, "size", "1037B"),
        (2_000_000, "size", "2MB"),
        (round(13.3 * 2**20), "size", "13.3MiB"),
        (1025 * 1024, "size", "1025KiB"),
        (1_500_000, "time", "1.5ms"),
        (0.07, "share", "7%"),
        (0.000123, "share", "0.0123%"),
        (20000.0, "rate", "20000/s"),
        (2**63 - 1, "count", "9223372036854775807"),
    ],
)
def test_values_print_exactly_in_the_nicest_unit(value, dimension, text):
    assert format_exact(value, dimension) == text


def test_rounding_for_people():
    assert (three_digits(48123), three_digits(0.0012345), three_digits(0)) == (48100, 0.00123, 0)
    assert (format_size(1_234_567), format_size(1023), format_time(12_345.6)) == ("1.18MiB", "1023B", "12.3us")


@pytest.mark.parametrize("written", [[0.333, 0.333, 0.333], [0.851, 0.0987, 0.0511], [0.5, 0.49]])
def test_normalised_weights_print_as_short_as_they_were_written(written):
    assert normalised(as_written(normalised(written))) == normalised(written)
    assert all(len(repr(share)) <= 6 for share in as_written(normalised(written)))
