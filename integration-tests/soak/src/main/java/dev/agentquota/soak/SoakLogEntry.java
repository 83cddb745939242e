package dev.agentquota.soak;

/** One log line: a timestamp in epoch milliseconds, an event type, a subject and a detail. */
record SoakLogEntry(long timestamp, EventType type, String subject, String detail) {

    enum EventType {
        /**
         * A call is about to request a permit. The subject is {@code NODE/NUMBER}, and the detail a {@link
         * CallRequest}.
         */
        REQUEST,
        /** The call's body has started, so it holds a permit. */
        ADMIT,
        /** The body is about to return and still holds its permit. The detail is the token count used. */
        RELEASE,
        /** The call has completed. The detail is done, cancelled, provider-429, a refusal reason or an exception. */
        OUTCOME,
        /** The provider has billed the call. The detail is the price. */
        BILL,
        /** A credit with a new id is about to be sent. The detail is its amount. */
        CREDIT,
        /** A tenant's ledger total after the load has stopped. */
        LEDGER,
        /** A usage record of a call, read after the load has stopped. The detail is its amount. */
        RECORD,
        /** Like {@link #RECORD}, for a record that is marked as an estimate. */
        ESTIMATED_RECORD,
        /** The key and the run of a usage record. */
        RECORD_OWNER,
        /** The spend in a tenant's balance after the load has stopped. */
        SPENT,
        /** The credit in a tenant's balance after the load has stopped. */
        CREDIT_BALANCE,
        /** What a tenant's budget still holds after the load has stopped. */
        HELD,
        /** The heap bytes in use after a full garbage collection. */
        HEAP,
        /** The number of slots that could be acquired concurrently after the load has stopped. */
        SLOTS,
        /** New limits are about to be sent. The detail is a {@link TotalLimits}. */
        RECONFIGURE,
        RECONFIGURED,
        /** A node is about to be killed. */
        KILL,
        /** A node is about to get SIGTERM. */
        TERMINATE,
        /**
         * The store is about to be killed. The detail is its state after the restart: {@code empty} or {@code saved}.
         */
        STORE_STOP,
        /** The detail is how long the nodes may still be in an outage, in milliseconds. */
        STORE_RESTARTED,
        STORE_SIZE,
        /** The load starts. */
        START,
        END
    }

    static SoakLogEntry parse(String logLine) {
        String[] fields = logLine.split(" ", 4);
        return new SoakLogEntry(Long.parseLong(fields[0]), EventType.valueOf(fields[1]), fields[2], fields[3]);
    }

    String toLogLine() {
        return timestamp + " " + type + " " + subject + " " + detail + "\n";
    }

    long getNumericDetail() {
        return Long.parseLong(detail);
    }
}
