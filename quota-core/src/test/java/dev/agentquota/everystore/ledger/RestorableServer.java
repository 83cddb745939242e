package dev.agentquota.everystore.ledger;

import dev.agentquota.store.remote.RemoteStore;
import java.time.Duration;

/** A Redis or a database that can return to an earlier state, as when a stale replica is promoted. */
interface RestorableServer extends AutoCloseable {
    /** Returns a store that uses the client's clock. */
    RemoteStore createStore(Duration lease);

    /** Empties the store, and makes that state the snapshot. */
    void deleteAllData();

    void takeSnapshot();

    /** Discards every write since the snapshot, atomically on each server. */
    void restoreSnapshot();

    /** Returns once no message that was sent so far can still reach a node. */
    void discardMessages();

    @Override
    void close();
}
