package dev.agentquota.soak;

import dev.agentquota.soak.SoakLogEntry.EventType;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.function.ToIntFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/** The logs of a soak run, parsed into calls, effective limits and failure windows. */
final class SoakHistory {
    /** The time for an override to reach every node. Nodes read overrides with their heartbeat, twice a second. */
    static final long PROPAGATION_MILLIS = 1000;

    final List<CallRecord> calls;

    private final List<SoakLogEntry> entries;
    private final List<Interval> failureWindows = new ArrayList<>();
    private final Map<Interval, TotalLimits> limitsByInterval = new LinkedHashMap<>();

    record Interval(long from, long to) {
        boolean overlaps(long start, long end) {
            return start <= to && from <= end;
        }
    }

    SoakHistory(List<SoakLogEntry> unsortedEntries) {
        entries = unsortedEntries.stream()
                .sorted(Comparator.comparingLong(SoakLogEntry::timestamp))
                .toList();
        Map<String, Long> killTimeByNode = getTimesByNode(EventType.KILL);
        Map<String, Long> terminationTimeByNode = getTimesByNode(EventType.TERMINATE);
        calls = entries.stream()
                .filter(entry -> entry.subject().contains("/"))
                .collect(Collectors.groupingBy(SoakLogEntry::subject, LinkedHashMap::new, Collectors.toList()))
                .entrySet()
                .stream()
                .map(call -> new CallRecord(
                        call.getKey(),
                        call.getValue(),
                        killTimeByNode.getOrDefault(getNodeName(call.getKey()), CallRecord.NEVER),
                        terminationTimeByNode.getOrDefault(getNodeName(call.getKey()), CallRecord.NEVER)))
                .toList();

        List<SoakLogEntry> stops = getEntries(EventType.STORE_STOP);
        List<SoakLogEntry> restarts = getEntries(EventType.STORE_RESTARTED);
        for (int i = 0; i < stops.size(); i++) {
            failureWindows.add(new Interval(
                    stops.get(i).timestamp(),
                    restarts.get(i).timestamp() + restarts.get(i).getNumericDetail()));
        }
        List<SoakLogEntry> sent = getEntries(EventType.RECONFIGURE);
        List<SoakLogEntry> confirmed = getEntries(EventType.RECONFIGURED);
        for (int i = 0; i < sent.size(); i++) {
            long to = i + 1 < sent.size() ? confirmed.get(i + 1).timestamp() + PROPAGATION_MILLIS : CallRecord.NEVER;
            limitsByInterval.put(
                    new Interval(sent.get(i).timestamp(), to),
                    TotalLimits.parse(sent.get(i).detail()));
        }
    }

    private Map<String, Long> getTimesByNode(EventType type) {
        return getEntries(type).stream().collect(Collectors.toMap(SoakLogEntry::subject, SoakLogEntry::timestamp));
    }

    private static String getNodeName(String callId) {
        return callId.split("/", 2)[0];
    }

    List<CallRecord> getCalls(Predicate<CallRequest> filter) {
        return calls.stream().filter(call -> filter.test(call.getRequest())).toList();
    }

    /** Returns the matching admissions, ordered by start time. */
    List<CallRecord.AdmittedCall> getAdmissions(Predicate<CallRequest> filter) {
        return getCalls(filter).stream()
                .flatMap(call -> call.findAdmission().stream())
                .sorted(Comparator.comparingLong(CallRecord.AdmittedCall::startedAt))
                .toList();
    }

    /**
     * Returns the last failure window in which the store lost its data, or an interval before the run if there is none.
     */
    Interval getLastDataLoss() {
        List<SoakLogEntry> stops = getEntries(EventType.STORE_STOP);
        return IntStream.range(0, stops.size())
                .filter(i -> stops.get(i).detail().equals("empty"))
                .mapToObj(failureWindows::get)
                .reduce(new Interval(-1, -1), (earlier, later) -> later);
    }

    List<SoakLogEntry> getEntries(EventType type) {
        return entries.stream().filter(entry -> entry.type() == type).toList();
    }

    long getTimestamp(EventType type) {
        return getEntries(type).get(0).timestamp();
    }

    /** Returns the start of the first failure window that has not ended at {@code timestamp}. */
    long getNextFailureStart(long timestamp) {
        return failureWindows.stream()
                .filter(window -> window.to() >= timestamp)
                .mapToLong(Interval::from)
                .min()
                .orElse(CallRecord.NEVER);
    }

    /** Returns the highest limit that any node may have applied between {@code from} and {@code to}. */
    int limitSelector(ToIntFunction<TotalLimits> limitSelector, long from, long to) {
        return limitsByInterval.entrySet().stream()
                .filter(intervalLimits -> intervalLimits.getKey().overlaps(from, to))
                .mapToInt(intervalLimits -> limitSelector.applyAsInt(intervalLimits.getValue()))
                .max()
                .orElse(0);
    }

    /**
     * Integrates a rate from the start of the run to {@code timestamp}. While a reconfiguration propagates, the higher
     * rate applies.
     */
    double computeAllowance(ToIntFunction<TotalLimits> ratePerSecond, long timestamp) {
        long[] boundaries = limitsByInterval.keySet().stream()
                .flatMapToLong(interval -> LongStream.of(interval.from(), interval.to()))
                .map(boundary -> Math.min(boundary, timestamp))
                .sorted()
                .distinct()
                .toArray();
        double allowance = 0;
        for (int i = 1; i < boundaries.length; i++) {
            long midpoint = (boundaries[i - 1] + boundaries[i]) / 2;
            allowance +=
                    limitSelector(ratePerSecond, midpoint, midpoint) * (boundaries[i] - boundaries[i - 1]) / 1000.0;
        }
        return allowance;
    }
}
