"""How often labels are shuffled, to learn what trying every k gets right by luck."""

SHUFFLED_ROWS, MOST_SHUFFLES = 2_500, 50


def shuffle_count(examples: int) -> int:
    """Labels are shuffled until `SHUFFLED_ROWS` examples have voted, for a standard error near one point."""
    return min(MOST_SHUFFLES, -(-SHUFFLED_ROWS // examples))
