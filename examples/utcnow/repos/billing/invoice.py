from datetime import datetime, timedelta


def due_date(days: int) -> datetime:
    return datetime.utcnow() + timedelta(days=days)
