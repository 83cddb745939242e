package dev.agentquota.spi;

import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendRow;
import java.time.LocalDate;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Reads the usage that applies to a request, without charging it. */
public interface UsageQueries {
    /**
     * Returns the highest spent fraction of the request's cost budgets, including credit; 0 if the store is
     * unavailable.
     */
    CompletableFuture<Double> getSpentFraction(QuotaRequest request);

    /**
     * Reads the remainder of each enforced {@code per-run} limit that {@code request} is subject to. The result is
     * empty if there is none, or if the store does not answer.
     */
    CompletableFuture<List<RunRemainder>> readRunRemainders(QuotaRequest request);

    /**
     * Returns the usage of each limit that applies to the request, as last observed by this node. It neither blocks nor
     * charges.
     */
    List<QuotaSnapshot.Use> remaining(QuotaRequest request);

    /**
     * Returns whether a cost of {@code request} exceeds the whole capacity of a rate or a budget, ignoring credit. It neither blocks
     * nor counts a refusal, and a later acquisition of the same request reuses its work.
     */
    boolean exceedsCapacity(QuotaRequest request);

    /** Returns whether the request's key is paused on any of its quotas, as far as this node knows. Never blocks. */
    boolean isKeyPaused(QuotaRequest request);

    /** Returns the last 20 refusals and waits of the calls of {@code key} on this node, newest first. */
    List<LoggedDecision> listDecisions(String quota, String key);

    /** Returns the current date in the quotas' time zone. */
    LocalDate getCurrentDate();

    /**
     * Like {@link dev.agentquota.Quotas#spendReport}, for one key or for all, but reads the store as the stream is consumed, so that
     * a large report needs little memory.
     */
    Stream<SpendRow> streamSpendReport(String quota, @Nullable String key, LocalDate from, LocalDate to, SpendBy... by);
}
