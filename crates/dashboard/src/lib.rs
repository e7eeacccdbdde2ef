//! The dashboard: web pages over the API's types.
