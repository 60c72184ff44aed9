package main

import (
	"fmt"
	"strings"
	"testing"
)

// Each of these fails before it looks at a cluster or at the host.
func TestSlipsOnTheCommandLine(t *testing.T) {
	for args, want := range map[string]string{
		"install --image --node-agent":                "--image needs a value, but is followed by --node-agent",
		"install --image a/b --fallback --timeout 1m": "--fallback needs a value, but is followed by --timeout",
		"uninstall --deployment --dry-run=true":       "--deployment needs a value, but is followed by --dry-run",
		"explain redis --context --output=json":       "--context needs a value",
		"install --image=":                            `--image "" is no image name`,
		"install example.test/nodebridge:v1":          "an image goes after --image",
		"install --image a/b --node-agent false":      "as in --FLAG=false",
		"install --image a/b --dry-run=client":        `--dry-run cannot be "client"; write --dry-run or`,
		"install --imgae a/b":                         "see `nodebridge install --help`",
		"node setup now":                              "takes only flags",
		"node wire":                                   "unknown command",
		"node chek":                                   "has agent, check, setup, undo",
		"check":                                       "Did you mean this?\n\tnode",
		"node check redis:6379":                       "no port",
		"node check a..b":                             "not a host name",
	} {
		t.Setenv("KUBECONFIG", t.TempDir()+"/none")
		cmd := root()
		cmd.SetArgs(strings.Fields(args))
		if err := cmd.Execute(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
