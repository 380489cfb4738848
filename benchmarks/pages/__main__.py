"""`python -m benchmarks.pages`: rewrites the published figures from benchmarks/results."""

from . import render_pages

if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
