// Package version holds the release that both programs report.
package version

// Version is set by the Makefile at link time.
var Version = "devel"
