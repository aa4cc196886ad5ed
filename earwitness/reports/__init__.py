"""Results for people and other programs: HTML reports, label files, spreadsheets and JSON Schemas."""
