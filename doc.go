// Package troupe is the typed API for programs that embed Troupe. It declares services and jobs of Proto.Actor actors,
// and calls those by name, wherever they run.
//
//	accounts := troupe.Kind[*bank.Account]{Name: "account", New: newAccount}
//	node, err := member.Start(ctx, system, member.Config{DataDir: dir, Join: token, Kinds: troupe.Kinds(accounts)})
//	cluster := troupe.On(node)
//	err = cluster.Apply(ctx, troupe.Service("accounts").OnDemand(accounts))
//	balance, err := troupe.Request[*bank.Balance](ctx, cluster.Actors("accounts"), "alice", &bank.Deposit{Cents: 500})
//
// An actor of a [Kind] has durable state. Its reply is sent once that is stored, and each request takes effect once,
// through moves, crashes and partitions. Package troupetest runs such actors under seeded faults, and docs/actors.md
// is the guide.
package troupe
