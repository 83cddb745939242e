package dev.agentquota.everystore;

import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;

/** The parameters and state of one call in a history. The lock of the {@link ReferenceModel} guards the mutable fields. */
final class SimulatedCall {
    /** Exceeds the longest time that any budget can block a call. */
    static final Duration LONG_MAX_WAIT = Duration.ofDays(60);

    enum State {
        ACQUIRING,
        RUNNING,
        SUSPENDED,
        RESUMING,
        ENDED
    }

    record Parameters(
            List<String> quotas,
            String key,
            String tier,
            Priority priority,
            Map<String, Integer> estimates,
            int extraHold,
            Duration maxWait) {

        /**
         * Returns the amount that the call reserves in {@code unit}. Only the usd limits are budgets, so only they take
         * a hold.
         */
        int getReservedAmount(String unit, int estimate) {
            return estimate + (unit.equals("usd") ? extraHold : 0);
        }

        QuotaRequest toRequest() {
            QuotaRequest request = quotas.stream()
                    .map(QuotaRequest::of)
                    .reduce(QuotaRequest::and)
                    .orElseThrow();
            for (Map.Entry<String, Integer> estimate : estimates.entrySet()) {
                request = request.cost(estimate.getKey(), estimate.getValue(), estimate.getValue() + extraHold);
            }
            request = request.key(key).priority(priority).maxWait(maxWait);
            return tier.isEmpty() ? request : request.tier(tier);
        }
    }

    final int id;
    final Parameters parameters;

    /** The latest charge in each unit, shared by all accounts of the call. */
    final Map<String, ModelAccount.Charge> charges = new HashMap<>();

    final Set<String> settledUnits = new HashSet<>();
    State state = State.ACQUIRING;
    Instant waitingSince;
    Permit permit;
    boolean closed;
    boolean cancelled;

    // Accessed only by the thread that runs the history.
    Runnable cancelAction = () -> {};
    CompletableFuture<Boolean> suspendedWork;

    SimulatedCall(int id, Parameters parameters) {
        this.id = id;
        this.parameters = parameters;
    }

    boolean isWaiting() {
        return state == State.ACQUIRING || state == State.RESUMING;
    }

    /** Returns the amount required in each unit for the call to proceed. A resuming call requires only a slot. */
    Map<String, Integer> getRequiredAmounts() {
        Map<String, Integer> amounts = new HashMap<>(Map.of(ModelLimitType.SLOTS.unit, 1));
        if (state == State.ACQUIRING) {
            amounts.put("requests", 1);
            amounts.putAll(parameters.estimates());
            amounts.values().removeIf(amount -> amount == 0);
        }
        return amounts;
    }

    List<ModelAccount.Id> getAccountIds() {
        return parameters.quotas().stream()
                .flatMap(quota ->
                        Stream.of(new ModelAccount.Id(quota, null), new ModelAccount.Id(quota, parameters.key())))
                .toList();
    }

    @Override
    public String toString() {
        return "call " + id;
    }
}
