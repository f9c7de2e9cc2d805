"""Names that users choose among. It imports nothing, so that help and completion are quick."""

EXPORTS = ["cutout", "binary", "overlay", "boxes", "coco", "crop"]
