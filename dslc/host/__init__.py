"""The machine that dslc runs on: processes, tools, files and cached native parts."""
