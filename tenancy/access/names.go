package access

import (
	"errors"
	"regexp"
	"strings"

	"github.com/terrace/terrace/tenancy"
)

const (
	maxUserNameBytes = 128
	// anonymous is Kafka's name for a client without a login, so no user may have it.
	anonymous = "ANONYMOUS"
)

// Besides these, a caller's input causes tenancy's ErrInvalid, ErrNotFound and ErrConflict.
var (
	// ErrLoginFailed is a login that is refused. Its message is fit for the client, and is the same
	// for an unknown user as for a wrong password. The audit log has the cause.
	ErrLoginFailed = errors.New("login failed")
	// ErrUnavailable is a login that could not be decided. Trying again may help.
	ErrUnavailable = errors.New("logins cannot be checked")
	// ErrForbidden is a change that its caller may not make.
	ErrForbidden = errors.New("forbidden")
)

// Besides the usual, names take the characters of mail addresses and of OIDC subjects.
var userNamePattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._@+|:-]*$`)

func checkUserName(name string) error {
	if len(name) > maxUserNameBytes || !userNamePattern.MatchString(name) || name == anonymous {
		return tenancy.Errorf(tenancy.ErrInvalid, "%s cannot be the name of a user: use 1 to %d letters, digits and ._@+|:- "+
			"and begin with a letter or a digit; %s is reserved", tenancy.Quote(name), maxUserNameBytes, anonymous)
	}
	return nil
}

// Name is a user as a login names it: tenant/namespace/user, tenant/user, or a bare user.
type Name struct{ Tenant, Namespace, User string }

// ParseName checks a name as typed. It folds the capitals of the tenant and the namespace. Those of
// the user count, as they do in Kafka.
func ParseName(text string) (Name, error) {
	cut := strings.LastIndexByte(text, '/')
	var scope tenancy.Scope
	var err error
	switch strings.Count(text, "/") {
	case 0:
	case 1:
		scope, err = tenancy.ParseTenant(text[:cut])
	default:
		scope, err = tenancy.ParseNamespace(text[:cut])
	}
	if err != nil {
		return Name{}, err
	}
	return Name{scope.Tenant, scope.Namespace, text[cut+1:]}, checkUserName(text[cut+1:])
}

// ParseUser checks "tenant/user" as typed.
func ParseUser(text string) (Name, error) {
	if strings.Count(text, "/") != 1 {
		return Name{}, tenancy.Errorf(tenancy.ErrInvalid, "%s is not a user: write tenant/user, such as acme/alice", tenancy.Quote(text))
	}
	return ParseName(text)
}

func (n Name) String() string {
	switch {
	case n.Namespace != "":
		return n.Tenant + "/" + n.Namespace + "/" + n.User
	case n.Tenant != "":
		return n.Tenant + "/" + n.User
	}
	return n.User
}
