def tax(cents: int) -> int:
    return int(cents * 0.2)


def show(cents: int) -> str:
    return f"€{cents // 100}.{cents % 100}"
