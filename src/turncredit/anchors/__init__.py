"""ToolAnchor's anchors: replies that a teacher puts in place of the student's, to turn a failure round."""
