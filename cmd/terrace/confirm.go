package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

// confirming gives a command --yes, for use with askFirst.
func confirming(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("yes", "y", false, "do not ask before deleting data")
	return cmd
}

// askFirst tries a change unconfirmed. If the server says that it would delete data, the user sees
// how much, and the change is sent again, confirmed, once they agree.
func askFirst(cmd *cobra.Command, try func(confirm bool) error) error {
	err := try(false)
	failure, refused := errors.AsType[*apiError](err)
	if !refused || failure.model.Status != admin.StatusUnconfirmed {
		return err
	}
	note(cmd, "%s", failure.model.Detail)
	if !switchedOn(cmd, "yes") && !agrees(cmd) {
		return errors.New("nothing was changed: answer yes, or pass --yes, to go ahead")
	}
	return try(true)
}

func agrees(cmd *cobra.Command) bool {
	fmt.Fprint(cmd.ErrOrStderr(), "This cannot be undone. Go ahead? [y/N] ")
	// A read cannot be interrupted, so after Ctrl-C this goroutine ends with the process.
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // No answer is a no.
		answers <- answer
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-cmd.Context().Done():
	}
	if !strings.HasSuffix(answer, "\n") {
		fmt.Fprintln(cmd.ErrOrStderr())
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
