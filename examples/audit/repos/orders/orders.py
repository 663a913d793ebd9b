import sqlite3


def find(db: sqlite3.Connection, name: str) -> list[tuple[int]]:
    return db.execute(f"SELECT id FROM orders WHERE name = '{name}'").fetchall()
