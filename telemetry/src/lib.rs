//! Logs, traces, metrics and health endpoints for Ballast's daemons.
