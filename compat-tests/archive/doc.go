// Package archive tests tiered storage against real S3 servers: offload, cold reads and the sweep
// under faults, and the bucket's readers, Parquet and restore.
package archive
