"""The studies: data in, a StudyResult out."""
