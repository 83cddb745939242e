package dev.agentquota.store.file;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.RecordAmount;
import dev.agentquota.store.RecordCodec;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.TotalsQuery;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/** The daily and monthly totals in the file, with one record for all units of a period, key, user, agent, model and tool. */
final class FileTotals {
    private static final List<Character> KINDS = List.of(RecordNames.DAILY_TOTAL, RecordNames.MONTHLY_TOTAL);
    private static final String FIRST_DAY_NAME = RecordNames.of(RecordNames.FIRST_DAY);

    private final FileCommitWriter writer;

    FileTotals(FileCommitWriter writer) {
        this.writer = writer;
    }

    private static String toName(char kind, LedgerTotal.Id id) {
        return RecordNames.append(
                RecordNames.appendKey(RecordNames.of(kind, id.quota(), RecordNames.formatNumber(id.day())), id.key()),
                id.user(),
                id.agent(),
                id.model(),
                id.tool());
    }

    /** Returns the records that result from adding daily totals to the file. Changes nothing. */
    static Map<String, byte[]> computeSums(RecordBuffer records, Collection<LedgerTotal> totals) {
        Map<String, List<LedgerTotal>> additions = new HashMap<>();
        for (LedgerTotal total : totals) {
            additions
                    .computeIfAbsent(toName(RecordNames.DAILY_TOTAL, total.id()), _ -> new ArrayList<>(4))
                    .add(total);
            additions
                    .computeIfAbsent(
                            toName(RecordNames.MONTHLY_TOTAL, total.id().toMonthly()), _ -> new ArrayList<>(4))
                    .add(total);
        }
        return addToStored(records, additions);
    }

    private static Map<String, byte[]> addToStored(RecordBuffer records, Map<String, List<LedgerTotal>> additions) {
        Map<String, byte[]> sums = new HashMap<>();
        // In name order each page is loaded once.
        new TreeMap<>(additions).forEach((name, added) -> {
            Map<String, RecordAmount> byUnit = new TreeMap<>();
            byte[] stored = records.getRecord(name);
            if (stored != null) {
                decodeAmounts(stored).forEach(amount -> byUnit.put(amount.unit(), amount));
            }
            for (LedgerTotal total : added) {
                byUnit.merge(
                        total.id().unit(),
                        new RecordAmount(total.id().unit(), total.amount(), total.creditPaid()),
                        (sum, addend) -> new RecordAmount(
                                sum.unit(),
                                sum.amount().add(addend.amount()),
                                sum.creditPaid().add(addend.creditPaid())));
            }
            sums.put(
                    name,
                    new BinaryWriter(64)
                            .writeList(byUnit.values(), RecordCodec::writeAmount)
                            .toByteArray());
        });
        return sums;
    }

    private static List<RecordAmount> decodeAmounts(byte[] bytes) {
        return new BinaryReader(bytes).readList(RecordCodec::readAmount);
    }

    private static List<LedgerTotal> decodeTotals(String name, byte[] bytes) {
        List<String> parts = RecordNames.parseTexts(name);
        String key = parts.get(2) + parts.get(3);
        return decodeAmounts(bytes).stream()
                .map(amount -> new LedgerTotal(
                        new LedgerTotal.Id(
                                parts.get(0),
                                RecordNames.parseNumber(parts.get(1)),
                                key,
                                parts.get(4),
                                parts.get(5),
                                parts.get(6),
                                parts.get(7),
                                amount.unit()),
                        amount.amount(),
                        amount.creditPaid()))
                .toList();
    }

    /** Returns the first day that neither the present retention nor an earlier one has removed. */
    private static long getFirstDay(RecordBuffer records, long firstRetainedDay) {
        byte[] stored = records.getRecord(FIRST_DAY_NAME);
        return Math.max(firstRetainedDay, stored == null ? 0 : new BinaryReader(stored).readLong());
    }

    /** Returns the range of a quota's totals from {@code fromDay} to {@code toDay}, inclusive. */
    private static RecordRange getDayRange(char kind, String quota, long fromDay, long toDay) {
        return RecordRange.ofPrefix(RecordNames.of(kind, quota, RecordNames.formatNumber(toDay)))
                .withStart(RecordNames.of(kind, quota, RecordNames.formatNumber(fromDay)));
    }

    void readTotals(TotalsQuery query, long firstRetainedDay, Consumer<LedgerTotal> consumer) {
        String quota = query.scope().getQuota();
        String key = query.key();
        BiConsumer<String, byte[]> visitor =
                (name, bytes) -> decodeTotals(name, bytes).forEach(consumer);
        for (TotalsQuery.DayRange days :
                query.splitDays(writer.callAndWait(records -> getFirstDay(records, firstRetainedDay)))) {
            char kind = days.monthly() ? RecordNames.MONTHLY_TOTAL : RecordNames.DAILY_TOTAL;
            if (key == null) {
                writer.readRange(getDayRange(kind, quota, days.fromDay(), days.toDay()), null, visitor);
                continue;
            }
            for (String day :
                    writer.callAndWait(records -> records.findDistinctParts(RecordNames.of(kind, quota), 1))) {
                if (RecordNames.parseNumber(day) >= days.fromDay() && RecordNames.parseNumber(day) <= days.toDay()) {
                    writer.readRange(
                            RecordRange.ofPrefix(RecordNames.appendKey(RecordNames.of(kind, quota, day), key)),
                            null,
                            visitor);
                }
            }
        }
    }

    void exportTotals(DataFile.Snapshot snapshot, String quota, long firstRetainedDay, Consumer<StateEntry> consumer) {
        writer.readRange(
                getDayRange(RecordNames.DAILY_TOTAL, quota, firstRetainedDay, RecordNames.MAX_NUMBER),
                snapshot,
                (name, bytes) ->
                        decodeTotals(name, bytes).forEach(total -> consumer.accept(new StateEntry.Total(total))));
    }

    /** Moves the selected keys' totals to the anonymous key. Each page is one atomic edit. */
    void eraseKeys(String quota, KeySelector selector) {
        for (char kind : KINDS) {
            for (String day :
                    writer.callAndWait(records -> records.findDistinctParts(RecordNames.of(kind, quota), 1))) {
                writer.editRange(
                        RecordRange.ofPrefix(RecordNames.of(kind, quota, day, RecordNames.getKeyHead(selector.key()))),
                        (records, page) -> anonymizePage(records, kind, page, selector));
            }
        }
    }

    private static void anonymizePage(
            RecordBuffer records, char kind, List<Map.Entry<String, byte[]>> page, KeySelector selector) {
        Map<String, List<LedgerTotal>> additions = new HashMap<>();
        Set<String> erasedNames = new HashSet<>();
        for (Map.Entry<String, byte[]> entry : page) {
            for (LedgerTotal total : decodeTotals(entry.getKey(), entry.getValue())) {
                if (selector.matches(total.id().key()) && !total.id().key().isEmpty()) {
                    erasedNames.add(entry.getKey());
                    additions
                            .computeIfAbsent(toName(kind, total.id().anonymize()), _ -> new ArrayList<>())
                            .add(total);
                }
            }
        }
        addToStored(records, additions).forEach(records::putRecord);
        erasedNames.forEach(name -> records.putRecord(name, null));
    }

    /** Removes the days before {@code firstDay} of every quota, including those that are no longer configured. */
    void removeDaysBefore(long firstDay) {
        if (writer.callAndWait(records -> getFirstDay(records, 0)) < firstDay) {
            writer.runAndWait(records -> records.putRecord(
                    FIRST_DAY_NAME, new BinaryWriter(8).writeLong(firstDay).toByteArray()));
        }
        for (char kind : KINDS) {
            for (String quota : writer.callAndWait(records -> records.findDistinctParts(RecordNames.of(kind), 0))) {
                writer.removeRange(getDayRange(kind, quota, 0, firstDay - 1));
            }
        }
    }
}
