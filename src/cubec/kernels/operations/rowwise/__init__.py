"""Operations that measure each row of an array and then use what they found, written in tiles."""
