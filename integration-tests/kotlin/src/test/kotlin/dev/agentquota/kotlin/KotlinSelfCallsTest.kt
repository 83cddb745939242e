package dev.agentquota.kotlin

import dev.agentquota.QuotaExceededException
import dev.agentquota.annotation.RateLimited
import dev.agentquota.autoconfigure.QuotaAutoConfiguration
import kotlinx.coroutines.coroutineScope
import kotlinx.coroutines.runBlocking
import kotlinx.coroutines.yield
import org.assertj.core.api.Assertions.assertThatThrownBy
import org.junit.jupiter.api.Test
import org.junit.jupiter.params.ParameterizedTest
import org.junit.jupiter.params.provider.ValueSource
import org.springframework.beans.factory.ObjectProvider
import org.springframework.boot.test.util.TestPropertyValues
import org.springframework.context.annotation.AnnotationConfigApplicationContext

class KotlinSelfCallsTest {
    open class Search {
        @RateLimited(quota = "search", value = "1/day")
        open fun search(query: String = "all"): String = query

        @RateLimited(quota = "search")
        open suspend fun searchSuspending(pages: Int = 1): String {
            yield()
            return search("$pages")
        }
    }

    open class WithDefaults : Search() {
        open fun searchAll() = search()
    }

    open class Suspending : Search() {
        open suspend fun searchAll(): Int = searchSuspending().length
    }

    open class InCoroutineScope : Search() {
        open suspend fun searchAll(): String = coroutineScope { searchSuspending() }
    }

    open class ProxyCaller(private val self: ObjectProvider<ProxyCaller>) : Search() {
        open fun callBlocking() = with(self.getObject()) { search() }

        open suspend fun callSuspending(): Int = coroutineScope { self.getObject().searchSuspending() }.length

        fun callFromFinalMethod() = search()
    }

    // The default store would keep the daily limit's usage for the next test run.
    private fun startContext(bean: Class<*>) = AnnotationConfigApplicationContext().apply {
        TestPropertyValues.of("agent-quota.store=local").applyTo(this)
        register(bean, QuotaAutoConfiguration::class.java)
        refresh()
    }

    @ParameterizedTest
    @ValueSource(classes = [WithDefaults::class, Suspending::class, InCoroutineScope::class])
    fun selfCallFailsStartup(bean: Class<*>) {
        assertThatThrownBy { startContext(bean) }.rootCause().hasMessageContainingAll("${bean.name}.searchAll(", "on 'this'")
    }

    @Test
    fun compilerGeneratedMethodsAreNotSelfCalls() {
        startContext(ProxyCaller::class.java).use { context ->
            val bean = context.getBean(ProxyCaller::class.java)
            bean.search()

            listOf({ bean.callBlocking() }, { bean.callFromFinalMethod() }, { runBlocking { bean.callSuspending() } }).forEach { call ->
                assertThatThrownBy { call() }.isInstanceOf(QuotaExceededException::class.java)
            }
        }
    }
}
