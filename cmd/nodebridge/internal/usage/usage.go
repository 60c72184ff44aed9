// Package usage names the usual slips on a command line, and their fixes.
package usage

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// FlagError rewords an error of the flag parser.
func FlagError(cmd *cobra.Command, err error) error {
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok && bad.GetFlag().Value.Type() == "bool" {
		return fmt.Errorf("--%s cannot be %q; write --%[1]s or --%[1]s=false", bad.GetFlag().Name, bad.GetValue())
	}
	return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
}

// MissingValue fails if a flag has taken the next flag for its value, as when a shell variable is empty.
func MissingValue(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			flag, _, _ := strings.Cut(value, "=")
			if name, ok := strings.CutPrefix(flag, "--"); ok && cmd.Flags().Lookup(name) != nil {
				err = fmt.Errorf("--%s needs a value, but is followed by --%s", f.Name, name)
			}
		}
	})
	return err
}

// NoArgs is cobra.NoArgs, with a guess at what was meant.
func NoArgs(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	// The stray argument may be the value of a flag that was swallowed.
	if err := MissingValue(cmd, args); err != nil {
		return err
	}
	if cmd.HasSubCommands() {
		var names []string
		for _, sub := range cmd.Commands() {
			names = append(names, sub.Name())
		}
		return fmt.Errorf("unknown command %q; `%s` has %s", args[0], cmd.CommandPath(), strings.Join(names, ", "))
	}
	fix := "see `" + cmd.CommandPath() + " --help`"
	if _, err := strconv.ParseBool(args[0]); err == nil {
		fix = "a switch takes its value after an equals sign, as in --FLAG=" + args[0]
	} else if image := cmd.Flags().Lookup("image"); image != nil && !image.Changed {
		fix = "an image goes after --image"
	}
	return fmt.Errorf("`%s` takes only flags, but got %q; %s", cmd.CommandPath(), args[0], fix)
}
