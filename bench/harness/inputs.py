"""Generates the files that distribution programs read."""

import random
from itertools import accumulate
from pathlib import Path


class Generate:
    """Each method writes one kind of input, of about `size` bytes, from a fixed seed."""

    def __init__(self) -> None:
        self.random = random.Random(1)
        letters = "eeettaaooiinnsshrdlcumwfgypbvk"
        lengths = (self.random.randint(2, 9) for _ in range(20_000))
        self.words = ["".join(self.random.choices(letters, k=length)) for length in lengths]
        self.zipf = list(accumulate(1 / rank for rank in range(1, len(self.words) + 1)))

    def text(self, out: Path, size: int) -> None:
        with out.open("w") as file:
            while size > 0:
                count = self.random.randint(2, 12)
                line = self.random.choices(self.words, cum_weights=self.zipf, k=count)
                size -= file.write(" ".join(line) + "\n")

    def tree(self, out: Path, size: int) -> None:
        for index in range(size // 16_000):
            path = out / f"{index % 7}" / f"{index % 11}" / f"{index}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            self.text(path, self.random.randint(1_000, 31_000))

    def video(self, out: Path, size: int) -> None:
        """YUV4MPEG2: bands of one texture that slide at different speeds."""
        width, height = 352, 288
        walk = accumulate(self.random.randint(-6, 6) for _ in range(width * height))
        texture = bytes(abs(level % 400 - 200) + 20 for level in walk)
        with out.open("wb") as file:
            file.write(f"YUV4MPEG2 W{width} H{height} F25:1 C420\n".encode())
            for frame in range(size // (width * height * 3 // 2)):
                file.write(b"FRAME\n")
                for y in range(height * 3 // 2):
                    start = (y // 4 * width + frame * (1 + y // 40)) % (len(texture) - width)
                    file.write(texture[start : start + width])
