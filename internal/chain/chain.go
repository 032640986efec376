// Package chain is a typed, doubly linked list whose links are fields of its members, so that joining it allocates
// nothing.
package chain

// Link is a member's place in one List.
type Link[T any] struct {
	// Value is the member, or nil while it is in no list.
	Value      *T
	prev, next *Link[T]
}

// Next returns the link behind this one, or nil.
func (l *Link[T]) Next() *Link[T] { return l.next }

// List is empty at first.
type List[T any] struct{ first, last *Link[T] }

// Front returns the first link, or nil.
func (l *List[T]) Front() *Link[T] { return l.first }

// PushBack puts a member at the end, or moves it there.
func (l *List[T]) PushBack(link *Link[T], member *T) {
	l.Remove(link)
	*link = Link[T]{Value: member, prev: l.last}
	if l.last == nil {
		l.first = link
	} else {
		l.last.next = link
	}
	l.last = link
}

// Remove takes a member out, if it is in the list.
func (l *List[T]) Remove(link *Link[T]) {
	if link.Value == nil {
		return
	}
	if link.prev == nil {
		l.first = link.next
	} else {
		link.prev.next = link.next
	}
	if link.next == nil {
		l.last = link.prev
	} else {
		link.next.prev = link.prev
	}
	*link = Link[T]{}
}

// Members returns them in order.
func (l *List[T]) Members() (members []*T) {
	for link := l.first; link != nil; link = link.next {
		members = append(members, link.Value)
	}
	return members
}
