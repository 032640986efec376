// Package account finds the user that a task is to run as.
package account

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// Account is a user, with its groups.
type Account struct {
	// Name and Home are empty for a number that the system does not list.
	Name, Home string
	// Credential is nil if this process is that user already.
	Credential *syscall.Credential
}

// Find takes a name or a number, with an optional group after a colon. It refuses a user that this
// process could not become.
func Find(text string) (Account, error) {
	name, group, grouped := strings.Cut(text, ":")
	found, err := user.Lookup(name)
	if _, numeric := number(name); numeric {
		if found, err = user.LookupId(name); err != nil {
			found, err = &user.User{Uid: name, Gid: name}, nil
		}
	}
	if err != nil {
		return Account{}, fmt.Errorf("the node has no user %q", name)
	}
	credential := &syscall.Credential{}
	credential.Uid, _ = number(found.Uid)
	credential.Gid, _ = number(found.Gid)
	if grouped {
		if credential.Gid, err = groupID(group); err != nil {
			return Account{}, err
		}
	} else if found.Username != "" {
		ids, _ := found.GroupIds() // without them it has fewer rights, not more
		for _, id := range ids {
			if gid, ok := number(id); ok {
				credential.Groups = append(credential.Groups, gid)
			}
		}
	}
	account := Account{Name: found.Username, Home: found.HomeDir}
	switch {
	case int(credential.Uid) == os.Geteuid() && int(credential.Gid) == os.Getegid():
	case os.Geteuid() != 0:
		return Account{}, fmt.Errorf("only an agent that runs as root can run tasks as %q", text)
	default:
		account.Credential = credential
	}
	return account, nil
}

func groupID(name string) (uint32, error) {
	if gid, numeric := number(name); numeric {
		return gid, nil
	}
	found, err := user.LookupGroup(name)
	if err != nil {
		return 0, fmt.Errorf("the node has no group %q", name)
	}
	gid, _ := number(found.Gid)
	return gid, nil
}

// number takes the negative IDs of macOS too.
func number(text string) (uint32, bool) {
	id, err := strconv.ParseInt(text, 10, 64)
	return uint32(id), err == nil && id >= -2 && id != -1 && id < 1<<32-1
}
