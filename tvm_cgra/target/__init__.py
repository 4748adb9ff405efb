"""The `cgra` target and its emulated relatives: legality, lowering and C emission."""
