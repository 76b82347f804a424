package main

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

// build describes this program.
type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Modified bool   `json:"modified,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Show this program's version", Args: arguments(0, 0),
		Long:    "Show this program's version. No server is needed: `terrace cluster status` has the nodes' versions.",
		Example: "  terrace version\n  terrace version --output json",
		RunE:    showVersion,
	}
}

// addVersionFlag takes the place of cobra's, which knows nothing of --output.
func addVersionFlag(root *cobra.Command) {
	asked, otherwise := root.Flags().BoolP("version", "v", false, "the same as the command version"), root.RunE
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if *asked {
			return showVersion(cmd, args)
		}
		return otherwise(cmd, args)
	}
}

func showVersion(cmd *cobra.Command, _ []string) error {
	b := build{Version: admin.Version(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, known := debug.ReadBuildInfo(); known {
		for _, setting := range info.Settings {
			switch setting.Key {
			case "vcs.revision":
				b.Commit = setting.Value
			case "vcs.modified":
				b.Modified = setting.Value == "true"
			}
		}
	}
	return show(cmd, b, func(t *table) {
		t.row("Version:", b.Version)
		t.row("Commit:", b.Commit+when(b.Modified, ", with changes"))
		t.row("Go:", b.Go)
		t.row("Platform:", b.Platform)
	})
}
