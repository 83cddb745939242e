package dev.agentquota.store.local;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.store.local.RecordSequence.Entry;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.function.Predicate;
import org.junit.jupiter.api.Test;

class RecordSequenceTest {
    @Test
    void pagesEqualThoseOfListOverRandomAppendsTrimsAndErasures() {
        Random random = new Random(1);
        RecordSequence sequence = new RecordSequence();
        List<Entry> expected = new ArrayList<>();
        long trimmedPosition = 0;
        for (long position = 1; position <= 3000; position++) {
            Entry entry = new Entry(position, "key" + random.nextInt(5), 0, random.nextInt(10) == 0, new byte[0]);
            sequence.appendEntry(entry);
            expected.add(entry);
            while (random.nextInt(5) < 2 && sequence.findOldestUntrimmed() != null) {
                Entry oldest = sequence.findOldestUntrimmed();
                assertThat(oldest.position()).isGreaterThan(trimmedPosition);
                trimmedPosition = oldest.position();
                sequence.trimOldest();
                expected.removeIf(other -> other.position() <= oldest.position() && !other.isCredit());
            }
            if (random.nextInt(50) == 0) {
                Predicate<Entry> hasKey = other -> other.key().equals(entry.key());
                sequence.removeIf(hasKey);
                expected.removeIf(hasKey);
            }

            long cursor = position + 1 - random.nextLong(Math.min(position + 2, 300));
            boolean newestFirst = random.nextBoolean();
            assertThat(sequence.size()).isEqualTo(expected.size());
            assertThat(sequence.readBeyond(cursor, newestFirst, 20))
                    .extracting(RecordPager.LogEntry::position)
                    .isEqualTo((newestFirst ? expected.reversed() : expected)
                            .stream()
                                    .map(Entry::position)
                                    .filter(other -> newestFirst ? other < cursor : other > cursor)
                                    .limit(20)
                                    .toList());
        }
    }
}
