import json
import logging

from kuberay_provider.sidecar.logs import COUNT_EVERY_S, MAX_REMEMBERED, SidecarLog


def say(log, level, message):
    log.handle(logging.LogRecord("test", level, __file__, 1, message, None, None))


def test_info_goes_to_stdout_and_warnings_to_stderr(capsys):
    log = SidecarLog("text")
    say(log, logging.INFO, "scaled")
    say(log, logging.WARNING, "reverted")
    out, err = capsys.readouterr()
    assert (out.split(" -- ")[1:], err.split(" -- ")[1:]) == (["scaled\n"], ["reverted\n"])


def test_a_json_record_is_one_line_whatever_it_holds(capsys):
    message = 'group "a%s"\nTraceback: é'
    say(SidecarLog("json"), logging.ERROR, message)
    (line,) = capsys.readouterr().err.splitlines()
    assert json.loads(line).items() >= {"level": "ERROR", "message": message}.items()


def test_a_repeated_error_is_logged_once_and_then_counted(capsys):
    now = 0
    log = SidecarLog("text", clock=lambda: now)
    for attempt in range(5):
        now = 70 * attempt
        say(log, logging.ERROR, f"no reply to <Client at {hex(attempt)}>\ndetail")
    assert capsys.readouterr().err.count("no reply") == 1

    now = COUNT_EVERY_S
    log.tell_counts()
    assert capsys.readouterr().err.endswith("4 times in 300 s: no reply to <Client at 0x0>\n")

    now += COUNT_EVERY_S
    say(log, logging.ERROR, "no reply to <Client at 0x9>\ndetail")
    assert capsys.readouterr().err.endswith("-- no reply to <Client at 0x9>\ndetail\n")


def test_the_count_of_a_warning_that_has_stopped_says_so_and_is_no_warning(capsys):
    now = 0
    log = SidecarLog("text", clock=lambda: now)
    for second in range(3):
        now = second
        say(log, logging.WARNING, "no reply")
    capsys.readouterr()
    now = COUNT_EVERY_S
    log.tell_counts()
    out, err = capsys.readouterr()
    assert out.endswith("2 times in 2 s, and not for 298 s since: no reply\n") and not err


def test_equal_decisions_are_all_logged(capsys):
    log = SidecarLog("text")
    for _ in range(3):
        say(log, logging.INFO, "scaled")
    assert capsys.readouterr().out.count("scaled") == 3


def test_past_the_limit_warnings_are_logged_and_not_remembered(capsys):
    log = SidecarLog("text")
    for number in range(MAX_REMEMBERED):
        say(log, logging.WARNING, f"pod {number}")
    say(log, logging.WARNING, "one more")
    say(log, logging.WARNING, "one more")
    assert capsys.readouterr().err.count("one more") == 2


def test_monitor_log_stays_text_and_rotates_as_ray_is_told_to(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ROTATION_MAX_BYTES", "200")
    monkeypatch.setenv("RAY_ROTATION_BACKUP_COUNT", "2")
    log = SidecarLog("json")
    log.write_to(tmp_path)
    for number in range(20):
        say(log, logging.INFO, f"pass {number}")
    log.write_to(None)
    assert {f.name for f in tmp_path.iterdir()} == {"monitor.log", "monitor.log.1", "monitor.log.2"}
    assert (tmp_path / "monitor.log").read_text().endswith(" -- pass 19\n")
