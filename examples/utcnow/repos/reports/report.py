from datetime import datetime


def title(name: str) -> str:
    return f"{name}, {datetime.utcnow():%Y-%m-%d}"
