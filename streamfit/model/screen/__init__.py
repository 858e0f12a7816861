"""Wild values: finding them, predicting in spite of them, and not learning them."""
