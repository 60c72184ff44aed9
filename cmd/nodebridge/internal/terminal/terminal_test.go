package terminal

import "testing"

func TestSafe(t *testing.T) {
	for text, want := range map[string]string{
		"plain\n\tcafé": "plain\n\tcafé",
		"a\r\nb":        "a\nb",
		"\x1b[2Jx\ry":   `\x1b[2Jx\ry`,
		"a\u202eb":      `a\u202eb`,
	} {
		if got := Safe(text); got != want {
			t.Errorf("Safe(%q) = %q, want %q", text, got, want)
		}
	}
}
