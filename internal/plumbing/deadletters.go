//nolint:revive // The one comment is for all the methods.
package plumbing

// Proto.Actor logs a message whose actor has gone, with all its contents, unless it has this method. That
// is routine for these, some of them hold secrets, and the log may be a host's.

func (*AgentFrame) IgnoreDeadLetterLogging()           {}
func (*Assign) IgnoreDeadLetterLogging()               {}
func (*Assignments) IgnoreDeadLetterLogging()          {}
func (*AuthenticateRequest) IgnoreDeadLetterLogging()  {}
func (*Ballot) IgnoreDeadLetterLogging()               {}
func (*Changes) IgnoreDeadLetterLogging()              {}
func (*Directory) IgnoreDeadLetterLogging()            {}
func (*Disconnect) IgnoreDeadLetterLogging()           {}
func (*Evaluate) IgnoreDeadLetterLogging()             {}
func (*Evaluated) IgnoreDeadLetterLogging()            {}
func (*ExecAnswer) IgnoreDeadLetterLogging()           {}
func (*ExecCall) IgnoreDeadLetterLogging()             {}
func (*Explain) IgnoreDeadLetterLogging()              {}
func (*FollowerFrame) IgnoreDeadLetterLogging()        {}
func (*LeaderFrame) IgnoreDeadLetterLogging()          {}
func (*Lease) IgnoreDeadLetterLogging()                {}
func (*LogReply) IgnoreDeadLetterLogging()             {}
func (*Operation) IgnoreDeadLetterLogging()            {}
func (*Outcome) IgnoreDeadLetterLogging()              {}
func (*Pending) IgnoreDeadLetterLogging()              {}
func (*Plan) IgnoreDeadLetterLogging()                 {}
func (*Planned) IgnoreDeadLetterLogging()              {}
func (*PutCredentialRequest) IgnoreDeadLetterLogging() {}
func (*Reconsider) IgnoreDeadLetterLogging()           {}
func (*Release) IgnoreDeadLetterLogging()              {}
func (*Resend) IgnoreDeadLetterLogging()               {}
func (*Resume) IgnoreDeadLetterLogging()               {}
func (*Return) IgnoreDeadLetterLogging()               {}
func (*Routes) IgnoreDeadLetterLogging()               {}
func (*ServerFrame) IgnoreDeadLetterLogging()          {}
func (*Serving) IgnoreDeadLetterLogging()              {}
func (*Subscribe) IgnoreDeadLetterLogging()            {}
func (*SlotsChanged) IgnoreDeadLetterLogging()         {}
func (*CreatePermit) IgnoreDeadLetterLogging()         {}
func (*Votes) IgnoreDeadLetterLogging()                {}
func (*Welcome) IgnoreDeadLetterLogging()              {}
func (*RunnerStarted) IgnoreDeadLetterLogging()        {}
func (*ForgetDeregistration) IgnoreDeadLetterLogging() {}

func (*ActorRoutes) IgnoreDeadLetterLogging()       {}
func (*ActorsFrame) IgnoreDeadLetterLogging()       {}
func (*ActorsHello) IgnoreDeadLetterLogging()       {}
func (*CommitState) IgnoreDeadLetterLogging()       {}
func (*LeaderFound) IgnoreDeadLetterLogging()       {}
func (*LeaderSilent) IgnoreDeadLetterLogging()      {}
func (*ListWakes) IgnoreDeadLetterLogging()         {}
func (*LoadState) IgnoreDeadLetterLogging()         {}
func (*NotificationTaken) IgnoreDeadLetterLogging() {}
func (*StateCommitted) IgnoreDeadLetterLogging()    {}
func (*StateLoaded) IgnoreDeadLetterLogging()       {}
func (*WakeList) IgnoreDeadLetterLogging()          {}
func (*WatchActors) IgnoreDeadLetterLogging()       {}
func (*ReportActorUsage) IgnoreDeadLetterLogging()  {}
func (*ActorUsageTaken) IgnoreDeadLetterLogging()   {}
