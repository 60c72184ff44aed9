package corefile

import (
	"slices"
	"strings"

	"example.com/nodebridge/plugin/nodebridge/config"
)

// Load checks a cluster's Corefile with the plugin's own rules, as far as can be done outside its pod.
// Imported files are the pod's, so they are left out. So are its variables: an error in a Corefile
// that has some may be none there, and gives no configurations and no error.
func Load(text string) ([]*config.Config, error) {
	f, err := parse(text)
	if err != nil {
		return nil, err
	}
	masked, variables := []byte(text), false
	f.top.walk(func(s *statement) {
		variables = variables || slices.ContainsFunc(s.words, func(w token) bool { return hasVariable(w.text) })
		if s.name() == "import" && len(s.words) == 2 && !f.top.has("("+s.words[1].text+")") {
			copy(masked[s.start():], strings.Repeat(" ", s.end()-s.start()))
		}
	})
	configs, err := config.Load("Corefile", string(masked))
	if err != nil && variables {
		return nil, nil
	}
	return configs, err
}

// HasNodebridge reports whether any block of a Corefile uses the plugin.
func HasNodebridge(text string) bool {
	f, err := parse(text)
	return err == nil && slices.ContainsFunc(f.top.body, func(block *statement) bool { return block.has(directive) })
}

// HasLameduck reports whether CoreDNS goes on answering for a while after it is told to stop.
func HasLameduck(text string) (found bool) {
	if f, err := parse(text); err == nil {
		f.top.walk(func(s *statement) { found = found || s.name() == "health" && s.has("lameduck") })
	}
	return found
}

func (s *statement) walk(visit func(*statement)) {
	for _, child := range s.body {
		visit(child)
		child.walk(visit)
	}
}

func hasVariable(word string) bool {
	return strings.Contains(word, "{$") || strings.Contains(word, "{%")
}
