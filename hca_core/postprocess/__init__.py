"""From a coarse map to what users get: the full map, a confidence, objects and exports."""
