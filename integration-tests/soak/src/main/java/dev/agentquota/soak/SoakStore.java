package dev.agentquota.soak;

import java.io.IOException;
import java.util.List;

/** The store server that the nodes share. Its loopback port stays the same across restarts. */
interface SoakStore {
    /** Returns the arguments that connect a node to this store. The first node creates the tables. */
    List<String> getNodeArguments(boolean isFirstNode);

    /** Starts the server and waits until it accepts connections. */
    void start() throws IOException, InterruptedException;

    /** Kills the server without a graceful shutdown. */
    void crash() throws IOException, InterruptedException;

    /** Makes the next start begin with no data, if nodes support data loss on this store. Returns whether it did so. */
    boolean discardData();

    long measureSizeBytes() throws IOException, InterruptedException;

    /** Returns how long after a restart the nodes may still be in an outage. */
    long getRecoveryMillis();
}
