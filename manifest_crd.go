package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// crdFields is what a CustomResourceDefinition says about where its objects are served.
type crdFields struct {
	Spec struct {
		Group, Scope string
		Names        crdNames
		Versions     []struct {
			Name   string
			Served bool
		}
	}
	Status struct {
		Conditions []struct{ Type, Status, Message string }
	}
}

type crdNames struct {
	Kind, ListKind, Plural, Singular string
	ShortNames                       []string
}

// anyQuotedIn reports whether message has one of the names in quotes.
func (n crdNames) anyQuotedIn(message string) bool {
	names := append([]string{n.Kind, n.ListKind, n.Plural, n.Singular}, n.ShortNames...)
	return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(message, strconv.Quote(name)) })
}

// definedKinds returns the served versions of a CRD, and nothing for any other object.
func (e *manifestEntry) definedKinds() (kinds []Kind) {
	if e.kind.Group != CustomResourceDefinitions.Group || e.kind.Name != CustomResourceDefinitions.Name {
		return nil
	}
	var crd crdFields
	_ = convert(e.object, &crd) // the server will say what is wrong with a malformed CRD
	spec := crd.Spec
	for _, version := range spec.Versions {
		if version.Served {
			kinds = append(kinds, Kind{spec.Group, version.Name, spec.Names.Kind, spec.Names.Plural, spec.Scope == "Namespaced"})
		}
	}
	return kinds
}

// waitUntilServed waits until discovery lists the kinds of a CRD that was just
// applied. The server lists them once the CRD is established.
func (a *manifestApplier) waitUntilServed(ctx context.Context, crd *manifestEntry) error {
	kinds := crd.definedKinds()
	isServed := func() bool { return !slices.ContainsFunc(kinds, func(k Kind) bool { return !a.kinds.serves(k) }) }
	wait := a.client.timeouts.update
	wait.likely = "the server has accepted the CRD but does not serve it"
	ctx, clock := wait.start(ctx)
	defer clock.stop()
	for polls := 1; !isServed(); polls++ {
		if err := a.client.sleep(ctx, backoff(25*time.Millisecond, time.Second, polls, nil)); err != nil {
			return err
		}
		d, err := a.client.discoverAll(ctx)
		if err != nil {
			return err
		}
		if a.kinds.discovery = d; !isServed() {
			if err := a.client.checkNamesAccepted(ctx, crd.key.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkNamesAccepted fails if another CRD has one of this CRD's names, since waiting would not help.
func (c *Client) checkNamesAccepted(ctx context.Context, name string) error {
	crd, err := For[crdFields](c, CustomResourceDefinitions).Get(ctx, name)
	for _, condition := range crd.Status.Conditions {
		// Just after a CRD is corrected, the condition may still be about its earlier names.
		if condition.Type == "NamesAccepted" && condition.Status == "False" && crd.Spec.Names.anyQuotedIn(condition.Message) {
			return fmt.Errorf("the server does not accept the CRD's names: %s", printable(condition.Message))
		}
	}
	if errors.Is(err, ErrForbidden) { // applying needs no permission to get
		return nil
	}
	return err
}
