"""The application, and the only code that knows uvicorn."""
