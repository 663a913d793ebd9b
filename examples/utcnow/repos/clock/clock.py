import datetime


def year() -> int:
    return datetime.datetime.utcnow().year
